"""Messages name arguments in Python, and flags in the command."""

import pytest

from lamina.cli.terminal import say


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Give `spacing_mm=`.", "Give --spacing-mm."),
        ('Use `device="cpu"` or `fold=2`.', "Use --device cpu or --fold 2."),
        ("Go on with `resume=True`.", "Go on with --resume."),
        ("`pretrained=False` skips this.", "--no-pretrained skips this."),
        ("Try `spacing_mm=(1.5, 1.5, 8)`.", "Try --spacing-mm 1.5 1.5 8."),
        ('Give `reader="A B"`.', 'Give --reader "A B".'),
        ("Set `rounds = 4` in a=b.toml.", "Set `rounds = 4` in a=b.toml."),
    ],
)
def test_the_command_names_flags(python, command, capsys):
    say(python)
    assert capsys.readouterr().out == command + "\n"
