"""The parts of a detector. Importing this registers the built-in ones."""

from detcli.models import assigners, heads, losses, necks
