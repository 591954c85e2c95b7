"""AWS's JavaScript SDK in both protocols, and a Celery worker on its SQS transport."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sqs.endpoint import SECRET, Queue
from tests.support import wait_for

HERE = Path(__file__).parent


@pytest.mark.skipif(
    not (shutil.which("node") and (HERE / "javascript/node_modules").exists()),
    reason="needs Node, and `npm install` in tests/sqs/javascript",
)
@pytest.mark.parametrize(
    ("package", "protocol"),
    [
        ("sqs-json", "application/x-amz-json-1.0"),
        ("sqs-query", "application/x-www-form-urlencoded"),
    ],
)
def test_the_javascript_sdk(endpoint, package, protocol):
    command = ["node", HERE / "javascript/tour.js", package, endpoint.url, "OWNER", SECRET]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout.strip()) == (0, protocol), result.stderr


def test_a_celery_worker(endpoint, sqs, tmp_path):
    celery = [sys.executable, "-m", "celery", "--app", "celery_app"]
    settings = {
        "SQS_BROKER": f"sqs://OWNER:{SECRET}@127.0.0.1:{endpoint.port}",
        "AWS_ENDPOINT_URL": endpoint.url,
        "C_FORCE_ROOT": "1",
    }
    place = {"cwd": HERE, "env": os.environ | settings}
    log = tmp_path / "log"
    command = [*celery, "worker", "--pool=solo", f"--logfile={log}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **place) as worker:
        try:
            subprocess.run([*celery, "call", "double", "--args=[21, true]"], check=True, **place)
            wait_for(lambda: log.exists() and "84" in log.read_text().split(), timeout=60)
            queue = Queue(sqs, sqs.get_queue_url(QueueName="celery-jobs")["QueueUrl"])
            wait_for(lambda: queue.counts() == (0, 0, 0), timeout=60)
        finally:
            worker.kill()
