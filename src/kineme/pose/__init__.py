"""Body and hand keypoints from camera video, on LiteRT."""
