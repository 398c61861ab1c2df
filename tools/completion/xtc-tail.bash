# Completion for xtc-tail, which the command works out itself.
# shellcheck shell=bash

_xtc_tail() {
	local words=() starts=() rest=${COMP_LINE:0:COMP_POINT} i word kind text

	# Bash splits a word at = and :, and replaces only what follows the last of them.
	for ((i = 0; i <= COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		((i < COMP_CWORD)) || word=${rest#"${rest%%[![:space:]]*}"}
		if ((i > 0)) && [[ $rest != [[:space:]]* ]]; then
			words[-1]+=$word
		else
			words+=("$word")
			starts+=("$i")
		fi
		rest=${rest#*"$word"}
	done

	COMPREPLY=()
	while read -r kind text; do
		case $kind in
		word) COMPREPLY+=("${text%%$'\t'*}") ;;
		files) compopt -o default ;;
		directories) compopt -o dirnames ;;
		pids)
			for word in /proc/"$2"*/exe; do
				word=${word#/proc/}
				[[ ! $word =~ ^[0-9]+/exe$ || ! -L /proc/$word ]] || COMPREPLY+=("${word%/exe}")
			done
			;;
		command)
			if declare -F _command_offset >/dev/null; then
				_command_offset "${starts[text]}"
			else
				compopt -o default
				((text < ${#words[@]} - 1)) || mapfile -t COMPREPLY < <(compgen -c -- "$2")
			fi
			;;
		esac
	done < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)
}

complete -F _xtc_tail xtc-tail
