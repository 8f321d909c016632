"""From images to detections: in scoring, in prediction and in the exported graph."""
