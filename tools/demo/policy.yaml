# The working folder is the task's to read and write, except for its secrets.
# There is no network section, so the task may reach nothing but its model.
version: 1
files:
  deny: [secrets]
record:
  inputs: content
brokers:
  - url: $model/v1
    env: OPENAI_BASE_URL
    key_env: OPENAI_API_KEY
    header: "Authorization: Bearer {secret}"
    secret_file: $key_file
    methods: [POST]
    paths: [/chat/completions]
