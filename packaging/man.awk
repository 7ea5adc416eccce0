# Turns a command's help into its man page. Takes `name`, `summary` and `version`.

function escape(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    while (sub(/`/, "\\fB", text))
        sub(/`/, "\\fR", text)
    return "\\&" text
}

function section(title) {
    if (title != current)
        print (current ~ /SYNOPSIS/ ? ".fi\n" : "") ".SH " title
    current = title
}

BEGIN {
    print ".TH " toupper(name) " 1 \"\" \"" version "\" \"tasktrail manual\"\n.nh\n.ad l"
    print ".SH NAME\n" name " \\- " substr(escape(summary), 3)
    section("SYNOPSIS")
    print ".nf"
}

current == "SYNOPSIS" && /./ { print escape(substr($0, 8)); next }
current == "EXAMPLES" && /^ / { print escape(substr($0, 3)); next }
/^$/ { section(current == "SYNOPSIS" ? "DESCRIPTION" : current); is_parted = 1; in_item = 0; next }
/^Examples?:?$/ { section("EXAMPLES"); print ".nf"; next }
/^Example/ { section("EXAMPLES"); print escape($0) "\n.PP\n.nf"; next }
/^   / && in_item { sub(/^ +/, ""); print escape($0); next }

/^  / {
    term = substr($0, 3)
    text = ""
    if (match(term, /  +/)) {
        text = substr(term, RSTART + RLENGTH)
        term = substr(term, 1, RSTART - 1)
    }
    print ".TP\n\\fB" escape(term) "\\fR\n" escape(text)
    in_item = 1
    is_parted = 0
    next
}

# A short line that starts a block, and is no sentence, heads the items below it.
(is_parted || in_item) && /^[A-Z][a-z]*( [a-z]+)?( \(.*\))?:?$/ {
    print ".SS " escape($0)
    is_parted = in_item = 0
    next
}

{
    print (is_parted || in_item ? ".PP\n" : "") escape($0)
    is_parted = in_item = 0
}

END {
    print ".fi"
    if (name != "tasktrail")
        print ".SH SEE ALSO\n.BR tasktrail (1)"
}
