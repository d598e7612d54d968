name: study
table: ???  # the subjects table
offset_unit: null  # ppm or hz; null takes what the file says, or else ppm
frequency_mhz: null  # the scanner's, to convert Hz
normalisation: auto  # auto (by M0), baseline (by ±100 ppm) or none
m0_frames: []  # counted from 1, besides the frames at 150 ppm or more
frame_s: null  # what one frame adds to the scan time
m0_frame_s: null  # if an M0 frame takes longer
