# Reads the help of `command`, and prints a line for each subcommand and option that it names:
# COMMAND;WORD;VALUE;DESCRIPTION. VALUE is what an option takes, such as FILE or text|json.

function add(word, value, text) {
    if (!(word in values))
        order[++count] = word
    if (texts[word] == "")
        texts[word] = text
    if (values[word] == "")
        values[word] = value
}

function add_options(spec, text,    words, n, i) {
    gsub(/[][,]| [|] /, " ", spec)
    n = split(spec, words, " ")
    for (i = 1; i <= n; i++) {
        if (words[i] ~ /^--[a-z]/)
            add(words[i], words[i + 1] ~ /^([A-Z]|[a-z]+[|])/ ? words[i + 1] : "", text)
    }
}

# Gives a|b|c for a description such as "a (default), b or c; more", and otherwise `value`.
function choices(value, text) {
    sub(/;.*/, "", text)
    sub(/^[^:]*: /, "", text)
    sub(/ [(]default[)]/, "", text)
    if (value == "" || text !~ /^[a-z_]+(, [a-z_]+)+ (or [a-z_]+|and so on)$/)
        return value
    sub(/ and so on$/, "", text)
    gsub(/, | or /, "|", text)
    return text
}

/^Example/ { exit }
/^Usage: |^       tasktrail / { add_options($0, ""); next }

/^  -|^  [a-z-]+  +[A-Z]/ {
    spec = substr($0, 3)
    text = ""
    if (match(spec, /  +/)) {
        text = substr(spec, RSTART + RLENGTH)
        spec = substr(spec, 1, RSTART - 1)
    }
    if (spec ~ /^-/)
        add_options(spec, text)
    else
        add(spec, "", text)
}

END {
    add("--dir", "DIR", "The state folder")
    add("--help", "", "Print the help")
    for (i = 1; i <= count; i++) {
        word = order[i]
        print command ";" word ";" choices(values[word], texts[word]) ";" texts[word]
    }
}
