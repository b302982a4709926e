"""The transition model of a world, as arrays. The layers above read these arrays and know no cell types."""
