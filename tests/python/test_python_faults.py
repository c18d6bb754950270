"""A trainer whose ranks fail or stall, and one that runs for long."""

import signal

import numpy as np
import pytest

import meshwright as mw
from faults import PRELOAD, blamed
from harness import TOOLS
from support import full, run_script

TRAINER = """
    import os, signal, threading, time
    import numpy as np
    import meshwright as mw

    layer = mw.nn.Linear(4, 1)
    x = mw.shard_tensor(np.ones((6, 4), "float32"), mw.ProcessMesh("dp=3"), "dp")
    trainer = mw.Trainer(lambda x: layer(x).square().mean(), mw.optim.Adam(), timeout={timeout})
    trainer.train_batch(x)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("fault", "mention"),
    [
        ("time.sleep(600)", "has stalled in its own code"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "has not answered"),
        ("raise OSError('no data')", "OSError: no data"),
    ],
)
def test_the_process_that_failed_is_named(workspace, fault, mention):
    script = f"""{TRAINER.format(timeout=10)}
    if mw.get_rank() == 2:
        {fault}
    trainer.train_batch(x)
    """
    result = run_script(workspace, script, processes=3)
    assert 1 <= result.returncode <= 125
    assert mention in result.stderr
    assert blamed(result.stderr) == {2}


@pytest.mark.full
def test_a_thread_that_never_returns_ends_the_script(workspace):
    """It is the script's own, which runs rank 0."""
    workspace.variables["LD_PRELOAD"] = str(PRELOAD)
    script = f"""{TRAINER.format(timeout=1)}
    time.sleep(1.5)  # Nobody waits, so this is no stall.
    trainer.train_batch(x)
    with open("fault", "w") as order:
        order.write(f"write hang t{{threading.get_native_id()}} 0 0")
    trainer.save("saved")
    """
    result = run_script(workspace, script)
    assert (workspace.folder / "struck").exists()
    assert result.returncode == 1
    assert "rank 0 has stalled in saving the checkpoint" in result.stderr


@pytest.mark.parametrize("processes", [None, full(3)])
def test_a_restart_resumes_from_the_last_good_checkpoint(workspace, processes):
    script = f"""{TRAINER.format(timeout=100)}
    print(trainer.resume("saved"), trainer.steps, file=open(f"log{{mw.get_rank()}}", "w"))
    while trainer.steps < 5:
        trainer.train_batch(x)
        trainer.save("saved", keep=2)
    print(layer.weight.numpy().tobytes().hex(), file=open(f"log{{mw.get_rank()}}", "a"))
    """
    logs = []
    for _ in range(2):
        result = run_script(workspace, script, processes=processes)
        assert result.returncode == 0, result.stderr
        logs.append((workspace.folder / "log0").read_text().split())
        max(workspace.folder.glob("saved/*.safetensors")).write_bytes(b"torn")
    assert "passing over a checkpoint" in result.stderr
    weights = logs[0][2]
    assert logs == [["False", "1", weights], ["True", "4", weights]]


def test_a_process_with_several_gpus_launches_no_graph(gpu):
    """NCCL's guide says that it may deadlock, as the emulator's fault then does."""
    gpu.emulate(fault="stall-device")
    script = TRAINER.format(timeout='20, target="cuda"') + "    trainer.train_steps(x, steps=2)"
    result = run_script(gpu, script)
    assert result.returncode == 0, result.stderr


@pytest.mark.full
def test_mpi_may_be_started_and_ended_by_another_library(workspace):
    """As mpi4py does it. 3 is MPI_THREAD_MULTIPLE."""
    script = f"""
    import atexit, ctypes
    mpi = ctypes.CDLL("{TOOLS.parent / "lib" / "libmeshwright_mpi.so"}", ctypes.RTLD_GLOBAL)
    assert mpi.MPI_Init_thread(None, None, 3, ctypes.byref(ctypes.c_int())) == 0
    atexit.register(lambda: print("ended with", mpi.MPI_Finalize()))
    {TRAINER.format(timeout=100)}"""
    result = run_script(workspace, script, processes=3)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("ended with") == result.stdout.count("0") == 3


@pytest.mark.parametrize("carries_on", [full(True), False])
def test_ctrl_c_does_not_wait_for_the_compiler(workspace, carries_on):
    script = f"""
    import os, signal, sys, threading, time
    import numpy as np
    import meshwright as mw

    def is_compiling():
        frames = sys._current_frames().values()
        return any({{"compile", "trains"}} <= set(frame.f_code.co_names) for frame in frames)

    def interrupt():
        while not is_compiling():
            time.sleep(0.001)
        time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    net = mw.nn.Sequential(*(mw.nn.Linear(3 + n, 4 + n) for n in range(12)))
    trainer = mw.Trainer(lambda x: net(x).tanh().mean(), mw.optim.Adam())
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        trainer.train_batch(np.ones((2, 3), "float32"))
    except KeyboardInterrupt:
        print(is_compiling(), trainer.steps, flush=True)
        if not {carries_on}:
            raise
    trainer.train_batch(np.ones((2, 3), "float32"))
    print(trainer.steps)
    """
    result = run_script(workspace, script)
    assert result.returncode == (0 if carries_on else -signal.SIGINT), result.stderr
    assert result.stdout.split() == ["True", "0", *["1"] * carries_on]


@pytest.mark.parametrize("steps", [8_000, full(100_000)])
def test_memory_is_constant(workspace, steps):
    script = f"""{TRAINER.format(timeout=1800)}
    for step in range({steps}):
        trainer.train_batch(x)
        if step % 500 == 0:
            trainer.eval_batch(x)
            trainer.train_steps(x, steps=10)
            trainer.save("saved", keep=2, wait=False)
        if step + 1 in ({steps // 4}, {steps}):
            trainer.wait_for_save()
            with open("/proc/self/status") as status:
                print(status.read().split("RssAnon:")[1].split()[0])
    """
    result = run_script(workspace, script)
    assert result.returncode == 0, result.stderr
    early, late = map(int, result.stdout.split())
    print(early, late)
    assert late - early < 180, "in KiB"


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_failure_outside_training_names_its_call(ranks):
    table = mw.nn.Embedding(5, 2)
    mesh = mw.ProcessMesh(f"dp={ranks}")

    def loss(x):
        return table(mw.shard_tensor(x, mesh, "dp")).sum()

    good, bad = np.array([0, 1]), np.array([5, 1])
    trainer = mw.Trainer(loss, mw.optim.SGD())
    for call, name in [(mw.function(loss), "the call"), (trainer.eval_batch, "eval_batch")]:
        with pytest.raises(mw.Error, match=f"^{name} failed on rank 0: the index 5"):
            call(bad)
    trainer.train_steps(good, steps=7)
    # The first eval_batch uses the training step's program, and the second loads it again.
    for call in (trainer.eval_batch, trainer.eval_batch, trainer.gradients):
        with pytest.raises(mw.Error, match=f"^{call.__name__} after step 7 failed on rank 0"):
            call(bad)
    with pytest.raises(mw.Error, match=r"^step 8 failed on rank 0"):
        trainer.train_batch(bad)
