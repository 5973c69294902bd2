# Completes the `eyrie` command from its own help. In zsh, run `bashcompinit` and source this.
_eyrie() {
  local current=${COMP_WORDS[COMP_CWORD]} command=("$1") word help subcommands
  COMPREPLY=()
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}" ""; do
    help=$("${command[@]}" --help 2>/dev/null)
    subcommands=$(sed -n 's/^  \([a-z][a-z-]*\)  .*/\1/p' <<<"$help")
    [[ $word ]] && grep -qxF -e "$word" <<<"$subcommands" || break
    command+=("$word")
  done
  if [[ $current == -* ]]; then
    COMPREPLY=($(compgen -W "$(grep -oE -e '^  --[a-z0-9_-]+=?' <<<"$help")" -- "$current"))
    [[ ${COMPREPLY[0]} == *= ]] && compopt -o nospace 2>/dev/null
  elif [[ -z $word ]]; then
    COMPREPLY=($(compgen -W "$subcommands" -- "$current"))
  fi
  return 0
}
complete -o default -F _eyrie eyrie
