import shlex

import pytest

from specprof.collectors.discovery.shown_command import shown_words


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (
            "/home/MARK/.venv/bin/python -m sglang.launch_server --model-path org/m --port 30000 "
            "--api-key MARK --tp 2",
            "python -m sglang.launch_server --model-path org/m --port 30000 ... --tp 2",
        ),
        (
            "python /home/MARK/bin/vllm serve /home/MARK/m/ --hf-token=MARK --port=8000",
            "python vllm serve m ... --port=8000",
        ),
        ("vllm serve --api-key MARK MARK2 --new-option MARK", "vllm serve ..."),
        (
            "llama-server -hft MARK -mu https://u:MARK@host/a.gguf?s=MA/RK -md ../d.gguf",
            "llama-server ... -mu a.gguf -md d.gguf",
        ),
        ("""vllm serve m --config '{"token": "MARK"}'""", "vllm serve m --config ..."),
        ("torchrun --nproc_per_node 2 a/serve.py MARK", "torchrun --nproc_per_node 2 serve.py ..."),
        ("python -c 'login(\"MARK\")'", "python ..."),
        ("bash -c 'HF_TOKEN=MARK ./start.sh'", "bash ..."),
        ("HF_TOKEN=a/MARK vllm serve m", "... vllm serve m"),
        ("VLLM::Worker_TP0", "VLLM::Worker_TP0"),
        ("ray::RayWorkerProc.run", "ray::RayWorkerProc.run"),
        ("gunicorn: master [app:make(key='MARK')]", "gunicorn: ..."),
        (
            """python a.py --config={"key":"a/MARK"} --config key=a/MARK""",
            "python a.py --config=... --config ...",
        ),
        ("", ""),
    ],
)
def test_a_command_shows_only_what_tells_servers_apart(command, shown):
    assert shown_words(shlex.split(command)) == shown
