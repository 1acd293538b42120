"""Print a peer's CPU seconds per file: speed_peers.py mediapipe SOLUTION|tonic FRAME_COUNT FILE...

`speed.py` runs this in the environment of requirements-speed.txt, since MediaPipe needs NumPy 1.
"""

import sys
import time

import numpy as np


def time_mediapipe(solution, *paths):
    """Time only the tracking by "Pose" or "Holistic", without decoding or loading the network."""
    import av
    import mediapipe

    total_s = 0.0
    for path in paths:
        tracker = getattr(getattr(mediapipe.solutions, solution.lower()), solution)()
        with tracker, av.open(path) as container:
            container.streams.video[0].thread_count = 1
            tracker.process(np.zeros((64, 64, 3), np.uint8))
            for frame in container.decode(video=0):
                image = frame.to_ndarray(format="rgb24")
                start_s = time.process_time()
                tracker.process(image)
                total_s += time.process_time() - start_s
    return total_s / len(paths)


def time_tonic_framing(frame_count, *paths):
    """Time reading each file and binning its events into frames, as the best of three passes."""
    from tonic.io import make_structured_array
    from tonic.transforms import ToFrame

    to_frames = ToFrame((128, 128, 2), n_time_bins=int(frame_count))

    def time_pass():
        start_s = time.process_time()
        for path in paths:
            with np.load(path) as file:
                times = file["t_us" if "t_us" in file else "t"]
                to_frames(make_structured_array(file["x"], file["y"], times, file["p"]))
        return time.process_time() - start_s

    return min(time_pass() for _ in range(3)) / len(paths)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    print({"mediapipe": time_mediapipe, "tonic": time_tonic_framing}[name](*arguments))
