"""`tfrun prune`."""

from __future__ import annotations

import click

from tfrun.cli.common import named_place, output_option, print_result, where_options


@click.command()
@click.option("--older-than", default="30d", metavar="DURATION", help="How long ago a job ended. Default: 30d.")
@click.option("--with-outputs", is_flag=True, help="Also jobs that hold outputs, which go too, even from a --store.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
@where_options
@output_option
def prune(older_than: str, with_outputs: bool, dry_run: bool, as_json: bool) -> int:
    """Remove the records and logs of jobs that ended long ago, broken uploads, and unused environments.

    It looks on this machine. With -b, -n or --context it looks there, at the jobs submitted from this machine.
    """
    import time

    from tfrun.client import pruning
    from tfrun.config.values import DURATION, BadValue
    from tfrun.core.errors import BackendError, BadInput
    from tfrun.core.units import format_duration, name_some, plural
    from tfrun.views.console import Console

    try:
        age_s = DURATION.read(older_than, "")
    except BadValue as error:
        raise BadInput(f"--older-than: {error}") from error
    # To other options a bare number is seconds. Here its writer may well mean days.
    if age_s and older_than.strip()[-1].isdigit():
        raise BadInput(f"--older-than: {older_than} has no unit. Write it like {older_than}d or {older_than}h.")
    warn = Console().warn
    found = list(pruning.prune(named_place(), time.time() - age_s, with_outputs, dry_run, warn))
    removed = [each.name for each in found if not (each.spared or each.error)]
    spared = [each.name for each in found if each.spared]
    failed = {each.name: each.error for each in found if each.error}
    warn(*(f"{name} could not be removed: {error}" for name, error in failed.items()))
    lines = [f"{'Would remove' if dry_run else 'Removed'} {name}." for name in removed]
    if spared:
        lines.append(
            f"Kept {plural(len(spared), 'job')} with outputs: {name_some(spared)}. "
            "Fetch what you need, then add --with-outputs."
        )
    cleared = pruning.clear_caches(named_place(), age_s, dry_run)
    uploads = sum(each.broken_uploads for each in found)
    if cleared:
        lines.append(f"{'Would clear' if dry_run else 'Cleared'} {plural(len(cleared), 'unused environment')}.")
    if uploads:
        lines.append(f"Cleared {plural(uploads, 'broken upload')}.")
    if not found:
        whose = "that you submitted there" if any(named_place().values()) else "on this machine"
        lines.append(f"No job {whose} ended more than {format_duration(age_s)} ago.")
    result = {"removed": removed, "kept": spared, "failed": failed, "cleared": cleared, "broken_uploads": uploads}
    print_result(as_json, {**result, "dry_run": dry_run}, "\n".join(lines))
    return BackendError.exit_code if failed else 0
