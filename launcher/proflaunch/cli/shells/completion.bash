_proflaunch() {
  local line=${COMP_LINE:0:COMP_POINT}
  mapfile -t COMPREPLY < <("$1" completion --line="$line" 2>/dev/null)
  [[ ${COMPREPLY[0]} == *[=/] ]] && compopt -o nospace
  # bash takes what follows = for a word of its own.
  if [[ ${line##* } == *=* && $COMP_WORDBREAKS == *=* ]]; then COMPREPLY=("${COMPREPLY[@]#*=}"); fi
}
complete -o default -F _proflaunch proflaunch
