from streamdp.formats.caches import BoundedCache


def test_a_cache_remembers_and_stays_within_its_size():
    cache = BoundedCache(len, max_bytes=10_000)
    for size in range(0, 20_000, 50):
        assert cache[key := "x" * size] == size
        assert key in cache or size > 9000
        assert sum(map(len, cache)) <= 10_000
