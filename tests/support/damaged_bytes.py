from hypothesis import strategies as st


@st.composite
def damaged(draw, data, header=128):
    """`data` with a few spans overwritten, dropped or added, mostly within its first `header` bytes, or cut short."""
    result = bytearray(data)
    patches = st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, b"\x7f\xff\xff\xff", bytes(8), b"9"])
    for _ in range(draw(st.integers(1, 4))):
        place, patch = draw(st.integers(0, header) | st.integers(0, len(data))), draw(patches)
        result[place : place + draw(st.sampled_from([len(patch)] * 6 + [0, 5]))] = patch
    return bytes(result[: draw(st.sampled_from([None, None, None, draw(st.integers(0, len(data)))]))])
