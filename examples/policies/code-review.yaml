# Reads a checkout, and changes nothing in it. The review goes to standard output or $TASKTRAIL_OUT.
#   sudo tasktrail run --policy code-review.yaml --workdir . -- ./review.sh
version: 1
files:
  read_only: [.]
  deny: ["./**/.env", "./**/.env.*", "./**/*.pem", "./**/*.key"]
env:
  set: {GIT_OPTIONAL_LOCKS: "0"} # so that `git status` tries no write
limits: {time: 30m}
