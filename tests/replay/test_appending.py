import random

from debugjob.agent.replay.appending import Appender


def test_pieces_of_any_size_arrive_in_order(tmp_path):
    chance, file, expected = random.Random(1), Appender(tmp_path / "file"), b""
    for _ in range(40):
        blobs = [chance.randbytes(chance.choice([0, 1, 4096, 2**17, 2**17 + 5, 300_001])) for _ in range(3)]
        file.append(blobs, use_cache=chance.random() < 0.2)
        expected += b"".join(blobs)
    file.append([large := chance.randbytes(9 * 2**20 + 1)], use_cache=False)
    assert (tmp_path / "file").read_bytes() == expected + large
    file.close()
