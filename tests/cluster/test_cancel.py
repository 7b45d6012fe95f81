"""Cancelling a job before Ray has created its supervisor, which a real head does only by chance."""

from types import SimpleNamespace

from cansweep.cluster.jobs import Cluster


class StartingJobClient:
    """Ignores the first stop requests, as Ray's `JobManager.stop_job` does without a supervisor."""

    def __init__(self, ignored_count):
        self.ignored_count, self.request_count = ignored_count, 0

    def stop_job(self, job):
        self.request_count += 1
        return self.request_count > self.ignored_count

    def get_job_status(self, job):
        return SimpleNamespace(is_terminal=lambda: self.request_count > self.ignored_count)


def test_a_stop_request_is_repeated_until_ray_accepts_it(monkeypatch):
    monkeypatch.setattr("cansweep.cluster.jobs._QUERY_SECONDS", 5)
    cluster = Cluster.__new__(Cluster)
    cluster.address, cluster._client = "http://127.0.0.1", StartingJobClient(ignored_count=2)
    cluster.jobs = lambda: {"scan": {"job": "job"}}
    assert cluster.cancel("scan") and cluster._client.request_count == 3
    assert not cluster.cancel("scan")
