# Completion for xtc-tail, which the command works out itself.

function __xtc_tail_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l option (string match -r -- '^--[^=]*=' "$typed"; or echo '')
    set -l value (string replace -r -- '^--[^=]*=' '' "$typed")

    for line in ($words[1] __complete $words[2..-1] "$typed" 2>/dev/null)
        set -l answer (string split -m 1 ' ' -- $line)
        switch $answer[1]
            case word
                printf '%s\n' $option$answer[2]
            case files
                string join \n -- $option(complete -C "__xtc_tail_any_file $value")
            case directories
                string join \n -- $option(__fish_complete_directories "$value")
            case pids
                __fish_complete_pids
            case command
                set -e words[1..$answer[2]]
                complete -C (string join ' ' -- (string escape -- $words) "$typed")
        end
    end
end

complete -c xtc-tail -f -a '(__xtc_tail_complete)'
