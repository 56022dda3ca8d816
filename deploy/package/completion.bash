# shellcheck shell=bash
# Bash completion for belfry. It asks the program's own help, and so follows the option table.

# _belfry_values BELFRY HELP OPTION: the words that the option takes; "/" stands for any path.
_belfry_values() {
    local placeholder word words
    placeholder=$(sed -n "s/^  ${3//[^a-z0-9-]/} \([^ ]\+\).*/\1/p" <<<"$2")
    IFS='|' read -ra words <<<"$placeholder"
    for word in "${words[@]}"; do
        case $3:$word in
        --recipe:NAME) "$1" recipes 2>/dev/null | awk '/^[a-z]/ { print $1 }' ;;
        --device:*) echo auto cpu cuda ;;
        *:FILE | *:PATH | *:RUN) echo / ;;
        *:*[A-Z]*) echo ;;
        *) echo "$word" ;;
        esac
    done
    [[ $placeholder ]]
}

_belfry() {
    local belfry=${1/#\~/$HOME} typed=$2 previous=$3 help words
    # Bash makes a word of the sign in --option=value.
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    if ((COMP_CWORD == 1)) || [[ $previous == help ]]; then
        words="$("$belfry" --help 2>/dev/null | awk '/^  [a-z]/ { print $1 }') --help --version"
    else
        help=$("$belfry" "${COMP_WORDS[1]}" --help-all 2>/dev/null)
        if [[ $typed == -* ]]; then
            words="$(awk '/^  --/ { print $1 }' <<<"$help") --help --help-all"
        elif [[ $previous != --* ]] || ! words=$(_belfry_values "$belfry" "$help" "$previous"); then
            # What follows the command in its usage lines, as in `belfry data check`.
            ((COMP_CWORD == 2)) && words=$(sed -n 's/^.\{6\} belfry [a-z]\+ \([a-z]\+\) .*/\1/p' <<<"$help")
            words=${words:-/}
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words//\//}" -- "$typed")
    if [[ $words == */* ]]; then
        compopt -o filenames 2>/dev/null
        mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$typed")
    fi
}

complete -F _belfry belfry
