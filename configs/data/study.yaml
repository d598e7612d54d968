name: study
table: ???  # the subjects table
offset_unit: null  # ppm or hz; null takes what the file says, or else ppm
frequency_mhz: null  # the scanner's, to convert Hz
normalisation: auto  # auto (by M0), baseline (by ±100 ppm) or none
m0_frames: []  # counted from 1, besides the frames at 150 ppm or more
repeats: null  # of a series that has several: average, or numbers such as [1, 2]
motion_correction: true  # it leaves a still subject's images as they are
wasabi_b1_ut: null  # these two, unless a .seq file or a sidecar has them
wasabi_pulse_ms: null
frame_s: null  # what one frame adds to the scan time; null takes it from DICOM or a sidecar
m0_frame_s: null  # if an M0 frame takes longer
