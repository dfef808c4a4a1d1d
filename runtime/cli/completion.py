"""`runtime completion`: a script that lets a shell complete commands and flags."""

from __future__ import annotations

from typing import Literal

from runtime.cli import output
from runtime.cli.commands import application


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a completion script for a shell.

    For example:
      runtime completion bash >> ~/.bash_completion
      runtime completion zsh > ~/.zfunc/_runtime
      runtime completion fish > ~/.config/fish/completions/runtime.fish
    """
    output.write(output.stdout(), application().generate_completion(shell=shell) + "\n")
