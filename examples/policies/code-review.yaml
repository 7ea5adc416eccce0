# Reads a checkout, and changes nothing in it. The review goes to standard output or $TASKTRAIL_OUT.
#   sudo tasktrail run --policy code-review.yaml --workdir . -- ./review.sh
version: 1
files:
  read_only: [.]
  deny: ["./**/.env", "./**/.env.*", "./**/*.pem", "./**/*.key"]
limits: {time: 30m}
