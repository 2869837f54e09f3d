"""Every lock library takes a lock on Redis, and carries on with it on Leasehold."""

from contextlib import closing

from libraries.test_lock_libraries import LIBRARIES, LONG, contend_and_extend, each


@each(LIBRARIES)
def test_a_holder_renews_and_releases_on_leasehold(library, servers, migrate):
    # Both sources get their share of the libraries.
    old = servers.redis(program=["redis-server", "valkey-server"][LIBRARIES.index(library) % 2])
    with closing(library.holder([old.port])) as holder:
        assert holder.take(LONG)
        migrate(old.url, "--freeze")
        # Leasehold takes over the address, as it would a DNS name.
        old.kill()
        call = migrate.serve(port=old.port).connect()
        holder.reconnect()
        with closing(library.holder([old.port])) as rival:
            contend_and_extend(library, holder, rival, call)
            assert holder.release()
            assert rival.take(LONG)
