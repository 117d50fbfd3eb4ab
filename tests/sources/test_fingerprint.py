from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdp import PrivacyError
from streamdp.sources.fingerprint import Fingerprint

inputs = st.lists(st.sampled_from([b"a", b"b", b"ab"]), min_size=1, max_size=6)
cuts = st.lists(st.integers(0, 6))


def read(records, cuts, fingerprint, batch_ends=()):
    for start, stop in pairwise([0, *sorted(cuts), 6]):
        fingerprint.add(records[start:stop], ended=False)
        for end in batch_ends:
            if start < end <= stop:
                fingerprint.mark(end)
    fingerprint.add([], ended=True)
    return fingerprint


@settings(derandomize=True, max_examples=500, deadline=None)
@given(inputs, inputs, cuts, cuts, st.data())
def test_only_the_used_records_count_however_they_arrive(first, more, cuts, other_cuts, data):
    ends = sorted(data.draw(st.sets(st.integers(1, len(first)), min_size=1)))
    used, stored = ends[-1], read(first, cuts, Fingerprint(b"", b"", 0), ends)
    second = (first[: data.draw(st.integers(0, used))] + more)[:6]
    again = Fingerprint(stored.key, stored.digest, used)
    if second[:used] != first[:used]:
        with pytest.raises(PrivacyError):
            read(second, other_cuts, again)
    else:
        read(second, other_cuts, again, range(used + 1, len(second) + 1))
        afresh = read(second, [], Fingerprint(stored.key, b"", 0), [len(second)])
        assert again.digest == afresh.digest
