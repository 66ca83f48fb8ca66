"""`provtrack completion`: prints the script that makes a shell complete provtrack's commands."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'Put `eval "$(provtrack completion bash)"` in ~/.bashrc, the same with zsh in ~/.zshrc '
        "after compinit, or `provtrack completion fish | source` in ~/.config/fish/config.fish."
    )
    shells = ["bash", "zsh", "fish"]
    parser.add_argument("shell", metavar="SHELL", choices=shells, help="bash, zsh or fish")


def run(args: argparse.Namespace) -> int:
    import argcomplete

    print(argcomplete.shellcode(["provtrack"], shell=args.shell))
    return 0
