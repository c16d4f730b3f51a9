"""From folders of image files to pixels."""
