# Turns the output of `belfry --help` or `belfry COMMAND --help-all` into a manual page.
# Takes `page` and `version`.

function escaped(text) {
    gsub(/\\/, "\\\\e", text)
    gsub(/-/, "\\-", text)
    while (sub(/`/, "\\fB", text)) sub(/`/, "\\fR", text)
    sub(/^ +/, "", text)
    return "\\&" text
}

function section(title) {
    if (title != current) print ".SH " title
    current = title
}

NR == 1 {
    printf ".TH %s 1 \"\" \"%s\"\n.nh\n.ad l\n", toupper(page), version
    section("NAME")
    sub(/^belfry [a-z]+: |^Belfry /, "")
    sub(/\.$/, "")
    print page " \\- " $0
    next
}

/^$/ { paragraph = 1; next }

/^(Usage:|      ) belfry / {
    section("SYNOPSIS")
    print escaped(substr($0, 8)) "\n.br"
    next
}

/^[A-Z][A-Za-z ]*:$/ {
    section("OPTIONS")
    print ".SS " substr($0, 1, length($0) - 1)
    next
}

# Two spaces part an option and its value from their meaning.
/^  --/ {
    split(substr($0, 3), columns, /  +/)
    print ".TP\n\\fB" escaped($1) "\\fR \\fI" escaped(substr(columns[1], length($1) + 1)) "\\fR"
    if (columns[2] != "") print escaped(substr($0, length(columns[1]) + 3))
    next
}

/^  [a-z]/ {
    section("COMMANDS")
    print ".TP\n.BR belfry\\-" $1 " (1)"
    $1 = ""
    print escaped($0)
    next
}

/^ / { print escaped($0); next }

{
    if (current == "NOTES") print paragraph ? ".PP" : ".br"
    section("NOTES")
    paragraph = 0
    print escaped($0)
}

END {
    section("EXIT STATUS")
    print "0 when done, 1 after a failure, 2 for wrong usage or a refused job, and 128 plus the signal's"
    print "number when interrupted."
    section("SEE ALSO")
    if (page != "belfry") print ".BR belfry (1),"
    print "the pages in\n.I /usr/share/doc/belfry"
}
