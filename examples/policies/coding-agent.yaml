# Edits a checkout and calls a model, whose key it never sees. Put that into the secret_file first.
#   sudo tasktrail run --policy coding-agent.yaml --workdir . -- my-agent
version: 1
files:
  # Git cannot check out or compare a denied file. To spare a tracked .env.example, write
  # "./**/.env.[!e]*" for the second rule.
  deny: ["./**/.env", "./**/.env.*"]
exec:
  deny: [/usr/bin/ssh, /usr/bin/scp]
brokers:
  - url: https://models.example.com/v1
    env: OPENAI_BASE_URL
    key_env: OPENAI_API_KEY
    header: "Authorization: Bearer {secret}"
    secret_file: /etc/tasktrail/model.key
    methods: [POST]
    paths: [/chat/completions]
network:
  max_bytes_out: 200MiB
env:
  pass: [LANG, TZ]
limits: {time: 2h}
