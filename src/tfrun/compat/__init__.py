"""The commands of the tools that tfrun replaces."""
