"""`lamina networks`"""

from lamina.cli.terminal import say, table


def networks() -> int:
    """List the networks that `train --network` takes."""
    from lamina.networks import NETWORKS

    table(
        ("Network", "Parameters", "What it is"),
        ((name, f"{entry.parameters:>11,}", entry.summary) for name, entry in NETWORKS.items()),
    )
    say("Parameters are for 9 classes and 1 channel, with no options.")
    say("Your own network is named as module:Class.")
    return 0
