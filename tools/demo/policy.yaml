# The working folder is the task's to read and write, except for its secrets.
# There is no network section, so the task may reach nothing.
version: 1
files:
  deny: [secrets]
