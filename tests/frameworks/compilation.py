"""A JAX job that says in each attempt whether it found its step compiled."""

from tests.conformance.jobs import ends, texts
from tests.unit.files import write

_SOURCE = """
import os, shutil, jax
from jax.experimental import multihost_utils as hosts
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.distributed.initialize()
mesh = jax.sharding.Mesh(jax.devices(), ("batch",))
x = hosts.host_local_array_to_global_array(jax.numpy.ones(2), mesh, jax.sharding.PartitionSpec("batch"))
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
total = jax.jit(lambda x: x.sum())(x)
print("step", "found" if "/jax/compilation_cache/cache_hits" in events else "compiled", total)
hosts.sync_global_devices("printed")
attempt = int(os.environ["TFRUN_ATTEMPT"])
if jax.process_index() == 0 and attempt < 3:
    if attempt == 2:
        # As if its machine were replaced.
        shutil.rmtree(jax.config.jax_compilation_cache_dir)
    os.kill(os.getpid(), 9)
hosts.sync_global_devices("done")
"""


def assert_all_or_none_find_the_compiled_step(jobs, **options):
    """On GPUs, one that compiles waits for the others to do so."""
    job = jobs.submit(script=write("train.py", _SOURCE), workers=2, **options)
    ends(job, "Succeeded", restarts=2)

    said = [[text for text in texts(job, attempt=each) if text.startswith("step ")] for each in (1, 2, 3)]
    assert said == [[f"step {how} 4.0"] * 2 for how in ("compiled", "found", "compiled")]
