"""`python -m detcli`, which is also how `torchrun -m detcli` starts it."""

from detcli.cli.main import main

if __name__ == "__main__":
    main()
