"""Runs made of plain pods, for `--no-agent` and tf-spawner. They have no supervisor, so clients judge them."""
