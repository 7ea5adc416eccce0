# Builds and tests a checkout, with packages from your own mirror and little room to send anything.
#   sudo tasktrail run --policy build.yaml --workdir . -- make test
version: 1
files:
  read_only: [.git]
  deny: ["./**/.env", "./**/.env.*"]
network:
  # A mirror on a private address needs an address rule too, such as 10.0.0.7:443.
  allow: ["packages.example.com:443"]
  max_bytes_out: 5MiB
env:
  set: {CI: "1", GIT_OPTIONAL_LOCKS: "0"}
limits: {time: 1h}
