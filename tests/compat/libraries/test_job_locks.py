"""Locks of job queues and web frameworks. Celery's broker is in memory: it is not under test."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta

import celery
import celery_once.backends.redis
import django.conf
import pytest
from celery.beat import Service
from celery.contrib.testing.worker import start_worker
from celery.signals import beat_init
from celery_once import AlreadyQueued, QueueOnce
from django_redis.cache import RedisCache
from redbeat import RedBeatSchedulerEntry
from redis.exceptions import LockNotOwnedError

from harness import PATIENCE, wait_until


def celery_app(**settings):
    app = celery.Celery(broker="memory://", backend="cache+memory://", set_as_current=False)
    app.conf.update(broker_transport_options={"polling_interval": 0.01}, **settings)
    app.conf.worker_hijack_root_logger = False
    return app


def test_celery_once(server, call, monkeypatch):
    # It keeps its first client for the life of the process.
    monkeypatch.setattr(celery_once.backends.redis, "redis", None)
    app, may_finish = celery_app(task_default_queue="once"), threading.Event()
    app.conf.ONCE = {"backend": "celery_once.backends.Redis", "settings": {"url": server.url}}

    @app.task(base=QueueOnce, shared=False, once={"timeout": 600})
    def report(month):
        return may_finish.wait(PATIENCE) and month

    may, june = report.delay("may"), report.delay("june")
    with start_worker(app, perform_ping_check=False):
        with pytest.raises(AlreadyQueued) as refusal:
            report.delay("may")
        assert 500 < refusal.value.countdown <= 600
        may_finish.set()
        assert [job.get(PATIENCE, interval=0.01) for job in (may, june)] == ["may", "june"]
        wait_until(lambda: call("DBSIZE") == 0, "the worker to unlock")

    report.apply_async(["may"], once={"timeout": 0.05})
    wait_until(lambda: report.apply_async(["may"], once={"graceful": True}).id, "the lock to end")


def test_celery_redbeat(server, call):
    def start_beat():
        app = celery_app(redbeat_redis_url=server.url, redbeat_lock_timeout=600)
        app.conf.redbeat_redis_options = {}
        app.conf.beat_schedule = {"hourly": {"task": "report", "schedule": 3600}}
        service = Service(app, max_interval=0.02, scheduler_cls="redbeat.RedBeatScheduler")
        beat_init.send(sender=service)
        assert service.scheduler.lock.owned()
        return service.scheduler

    first = start_beat()
    entry = RedBeatSchedulerEntry("often", "report", timedelta(seconds=0.01), app=first.app).save()

    def runs():
        return RedBeatSchedulerEntry.from_key(entry.key, app=first.app).total_run_count

    # Its lock belongs to the thread that took it.
    standby = ThreadPoolExecutor(1)
    starting = standby.submit(start_beat)
    wait_until(lambda: first.tick() is not None and runs() >= 1, "the task to be sent")
    assert not wait([starting], timeout=0.15).done, "two schedulers ran at once"
    assert call("PEXPIRE", first.lock_key, 1) == 1
    second = starting.result(PATIENCE)
    with pytest.raises(LockNotOwnedError):
        first.tick()

    before = runs()
    wait_until(
        lambda: standby.submit(second.tick).result() is not None and runs() > before, "a run"
    )
    assert entry.rank == 0
    standby.submit(second.close).result()
    assert call("EXISTS", first.lock_key) == 0


def test_django_redis(server, call):
    if not django.conf.settings.configured:
        django.conf.settings.configure()
    ours, theirs = RedisCache(server.url, {}), RedisCache(server.url, {})
    holder, rival = ours.lock("job", timeout=600), theirs.lock("job", timeout=600, sleep=0.01)
    assert holder.acquire(blocking=False)
    assert not rival.acquire(blocking_timeout=0.05)
    assert holder.extend(600)
    assert theirs.ttl("job") > 600

    assert ours.pexpire("job", 20)
    assert rival.acquire(blocking_timeout=PATIENCE)
    with pytest.raises(LockNotOwnedError):
        holder.release()
    rival.release()
    with ours.lock("job"):
        assert theirs.keys("*") == ["job"]

    # The lock that Django's cache offers on any backend.
    assert [cache.add("job", "me", timeout=600) for cache in (ours, theirs)] == [True, False]
    assert ours.delete("job")
    assert call("DBSIZE") == 0
