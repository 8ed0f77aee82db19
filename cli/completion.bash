# bash completion for wireup. It reads the command's --help, so it knows what that version takes.
# shellcheck shell=bash

# Offers those of the words on standard input that start with $1.
_wireup_offer() {
    local word
    while read -r word; do
        [[ $word && $word == "$1"* ]] && COMPREPLY+=("$word")
    done
}

# The lines of --help under the heading $1, for the command line that follows.
_wireup_table() {
    "${@:2}" --help 2>/dev/null </dev/null | sed -n "/^$1/,/^\$/{/^  /p}"
}

# The words of a line such as "auto, core or none" or "a list of shm and tcp"; nothing for prose.
_wireup_choices() {
    sed -E 's/^ *(a list of )?//; s/;.*//' |
        sed -En '/^[a-z0-9]+(, [a-z0-9]+)* (or|and) [a-z0-9]+$/{s/, | or | and /\n/g; p}'
}

# Completes $3 as the value of the setting $2, for the program $1. A list goes on after each comma.
_wireup_setting() {
    local line before="" word
    line=$(_wireup_table Settings "$1" | sed -n "/^  ${2//[^a-z_]/} /{n; p}")
    [[ $line == *"a list of "* && $3 == *,* ]] && before=${3%,*},
    _wireup_offer "$3" < <(_wireup_choices <<<"$line" | while read -r word; do
        [[ ,$before == *",$word,"* ]] || echo "$before$word"
    done)
}

# Completes $4 as the value of the flag $3 in the table $2, for the program $1.
_wireup_value() {
    local program=$1 row
    row=$(grep -E -A1 -e "^  (-., )?$3[ =,]" <<<"$2")
    case ${row%%$'\n'*} in
    '  --set '*)
        if [[ $4 == *=* ]]; then
            _wireup_setting "$program" "${4%%=*}" "${4#*=}"
        else
            compopt -o nospace 2>/dev/null
            _wireup_offer "$4" < <(_wireup_table Settings "$program" |
                sed -En 's/^  ([a-z_]+) .*/\1=/p')
        fi
        ;;
    '  --transport '*) _wireup_setting "$program" transports "$4" ;;
    '  --hosts '* | '  --join '*) _wireup_offer "" < <(compgen -A hostname -- "$4") ;;
    '  -x NAME'*) _wireup_offer "" < <(compgen -e -- "$4") ;;
    *[\ =]FILE\ *) compopt -o default 2>/dev/null ;;
    *) _wireup_offer "$4" < <(
        sed -En '1s/^  [^=]*=(\w+(,\w+)+) .*/\1/p' <<<"$row" | tr , '\n'
        sed -n 2p <<<"$row" | _wireup_choices
    ) ;;
    esac
}

# Completes the last of the words after a command. $1 is the program, and $2 the command.
_wireup_arguments() {
    local program=$1 command=$2 table flag="" word
    # shellcheck disable=SC2086 # a command has one or two words
    table=$(_wireup_table Options "$program" $command)
    shift 2
    for word in "${@:1:$#-1}"; do
        if [[ $flag && $word != -* ]]; then
            flag=
        elif [[ $command == run && ($word != -* || $word == --) ]]; then
            compopt -o default 2>/dev/null # the rest is the program's own
            return
        elif [[ $word =~ ^-[[:alnum:]_-]+$ ]] &&
            grep -qE -e "^  ($word \[?[A-Z]|$word, \S+=|(-., )?$word=)" <<<"$table"; then
            flag=$word
        else
            flag=
        fi
    done
    word=${*: -1}
    if [[ $word =~ ^(--[[:alnum:]_-]+)=(.*) ]]; then
        _wireup_value "$program" "$table" "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
    elif [[ $flag && $word != -* ]]; then
        _wireup_value "$program" "$table" "$flag" "$word"
    elif [[ $word != -* && $command == run ]]; then
        compopt -o filenames -o default 2>/dev/null
        _wireup_offer "" < <(compgen -c -- "$word")
    elif [[ $word != -* && $command == report ]]; then
        compopt -o default 2>/dev/null
    else
        _wireup_offer "$word" < <(
            sed -En 's/^  ((-., )?-[[:alnum:]_-]+).*/\1/p' <<<"$table" | sed 's/, /\n/'
            echo --help
        )
    fi
}

_wireup() {
    local program=${1/#\~\//$HOME/} words commands
    COMPREPLY=()
    # Not COMP_WORDS, which bash also splits at each = and :.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} == [[:space:]] ]] && words+=("")
    commands=$(_wireup_table Commands "$program" | grep -oE '^  (perf [a-z]+|[a-z]+) |\bib_\w+')

    if ((${#words[@]} == 2)); then
        _wireup_offer "${words[1]}" < <(awk '!seen[$1]++ { print $1 }
            END { print "--help\n--version" }' <<<"$commands")
    elif [[ ${words[1]} != perf || ${words[2]} == -* ]]; then
        grep -qwF -e "${words[1]}" <<<"$commands" && _wireup_arguments "$program" "${words[@]:1}"
    elif ((${#words[@]} == 3)); then
        _wireup_offer "${words[2]}" < <(awk '$1 == "perf" { print $2 }' <<<"$commands")
    elif grep -qxF -e "  perf ${words[2]} " <<<"$commands"; then
        _wireup_arguments "$program" "perf ${words[2]}" "${words[@]:3}"
    fi
    return 0
}

complete -F _wireup wireup
