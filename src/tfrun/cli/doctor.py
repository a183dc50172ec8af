"""The verb that checks a backend's set-up."""

from __future__ import annotations

import click

from tfrun.cli.common import output_option, print_json, print_result


@click.command()
@click.option(
    "-b", "--backend", metavar="NAME", help="local, kubernetes (k8s), yarn, slurm or ssh. Default: as for `run`."
)
@click.option("-n", "--namespace", metavar="NAME", help="The namespace.")
@click.option("--context", metavar="NAME", help="The kubeconfig context.")
@click.option("--queue", metavar="NAME", help="The YARN queue, or Slurm's partition.")
@click.option("--login", metavar="HOST", help="Slurm's login node.")
@click.option("--account", metavar="NAME", help="Slurm's account.")
@click.option("--hosts", metavar="A,B|@FILE", help="The SSH hosts.")
@click.option("--interface", metavar="NAME", help="Their network interface.")
@click.option("--setup", metavar="COMMAND", help="Shell commands to run first on them.")
@click.option("--profile", metavar="NAME", help="Use a profile of the project's tfrun.yaml.")
@output_option
def doctor(as_json: bool, **options: str | None) -> int:
    """Check that a backend is ready to run jobs.

    \b
    Examples:
      tfrun doctor                  this machine's Python, frameworks and GPUs
      tfrun doctor -b k8s -n team   the login, rights and quota in a namespace
      tfrun doctor -b yarn          Java, Hadoop, the ticket, HDFS and the queue
      tfrun doctor -b slurm         Slurm, the queue, the account and the shared folder
      tfrun doctor --hosts a,b      each host's login, Python and GPUs, and their network
    """
    from tfrun.backends.registry import backend_type
    from tfrun.config.backends import KUBERNETES, LOCAL, SLURM, SSH
    from tfrun.config.plan import read_settings
    from tfrun.core.errors import BackendError

    given = [(name, value) for name, value in options.items() if value is not None]
    settings = read_settings(given, as_flags=True)
    # Someone who names a place is asking about its backend.
    implied = {"namespace": KUBERNETES, "context": KUBERNETES, "login": SLURM, "hosts": SSH}
    backend = settings.get("backend", next((each for key, each in implied.items() if options[key]), LOCAL))
    checks = []
    for check in backend_type(backend).checks(settings):
        checks.append(check)
        if not as_json:
            line = f"{'ok' if check.ok else 'FAILED':<8}{check.name:<12}{check.found}"
            print_result(False, None, line if check.ok else f"{line}\n{'':<20}{check.fix}")
    problems = [f"{check.name}: {check.found}. {check.fix}" for check in checks if not check.ok]
    if as_json:
        report = {"backend": backend, "ok": not problems, "checks": [{**vars(each), "ok": each.ok} for each in checks]}
        print_json({**report, "error": {"message": "\n".join(problems)}} if problems else report)
    elif not problems:
        print_result(False, None, f"The {backend} backend is ready.")
    return BackendError.exit_code if problems else 0
