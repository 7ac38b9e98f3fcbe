_proflaunch() {
  local -a found=(${(f)"$(${words[1]} completion --line="${words[1,CURRENT]}" 2>/dev/null)"})
  if (( ! $#found )); then _files; return; fi
  compadd -Q -S '' -- ${(M)found:#*[=/]}
  compadd -Q -- ${found:#*[=/]}
}
compdef _proflaunch proflaunch
