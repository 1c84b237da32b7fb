"""uint8 image operations for the loader's workers; normalising, erasing and mixing for the device."""
