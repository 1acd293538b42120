"""Detection, classification and counting of movements in an unsegmented stream."""
