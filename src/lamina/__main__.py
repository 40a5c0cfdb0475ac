"""`python -m lamina`, which `torchrun -m lamina` also uses."""

from lamina.cli import main

if __name__ == "__main__":
    main()
