#!/bin/sh
# Makes the man pages and the shells' completions from what each command's --help prints.
# usage: packaging/from-help.sh TASKTRAIL FOLDER
set -eu
tasktrail=$1 out=$2 here=$(dirname "$0")
version=$("$tasktrail" --version)

# describe SUMMARY [WORD]...: writes that command's page and prints its table, then its subcommands'.
describe() (
	summary=$1
	shift
	help=$("$tasktrail" "$@" --help)
	name=$(echo tasktrail "$@" | tr ' ' -)
	table=$(printf '%s\n' "$help" | awk -v command="$*" -f "$here/words.awk")
	printf '%s\n' "$help" | awk -v name="$name" -v summary="$summary" -v version="$version" \
		-f "$here/man.awk" >"$out/man/$name.1"
	printf '%s\n' "$table"
	printf '%s\n' "$table" | grep -v '^[^;]*;-' | while IFS=';' read -r _ word _ text; do
		describe "$text" "$@" "$word"
	done
)

rm -rf "$out"
mkdir -p "$out/man" "$out/bash" "$out/zsh"
describe "Run, confine and record an agent's work" >"$out/table"
cat "$here/tasktrail.1.end" >>"$out/man/tasktrail.1"
sed -e "/^@TABLE@$/{r $out/table" -e 'd;}' "$here/tasktrail.bash" >"$out/bash/tasktrail"
sed -e "/^@TABLE@$/{r $out/table" -e 'd;}' "$here/tasktrail.zsh" >"$out/zsh/_tasktrail"
