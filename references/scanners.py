"""Write images (x, y, z, frames) as scanners do. Files have random names, and a patient."""

import struct
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation

IDENTIFIERS = ("Quixote", "PID7731", "19610412", "20240229")
FREQUENCY_MHZ = 297.2
OBLIQUE = np.eye(4)
OBLIQUE[:3, :3] = Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [1.5, 2, 4]
OBLIQUE[:3, 3] = 12, -30, 7
_MR, _ENHANCED = uid.MRImageStorage, uid.EnhancedMRImageStorage


def item(**values):
    """Make a DICOM dataset of these attributes."""
    dataset = Dataset()
    for key, value in values.items():
        setattr(dataset, key, value)
    return dataset


def _decimals(values):
    return [f"{value:.7f}" for value in np.ravel(values)]


class DicomWriter:
    """Writes a series, with x along a row and y down a column. `affine` is NIfTI's."""

    def __init__(self, folder, images, affine=OBLIQUE, series=3):
        self.folder, self.images, self.series = Path(folder), images, series
        self.affine = np.diag([-1, -1, 1, 1]) @ affine
        self.sizes = np.linalg.norm(self.affine[:3, :3], axis=0)
        self.cosines = (self.affine[:3, :3] / self.sizes).T
        self.names = iter(np.random.default_rng(series).permutation(100_000))
        self.series_uid = uid.generate_uid()
        self.folder.mkdir(parents=True, exist_ok=True)

    def _dataset(self, kind, pixels, frame, **values):
        dataset = item(
            SOPClassUID=kind,
            SOPInstanceUID=uid.generate_uid(),
            SeriesInstanceUID=self.series_uid,
            SeriesNumber=self.series,
            SeriesDescription=f"CEST of {IDENTIFIERS[0]}",
            PatientName=f"{IDENTIFIERS[0]}^Don",
            PatientID=IDENTIFIERS[1],
            PatientBirthDate=IDENTIFIERS[2],
            AcquisitionDate=IDENTIFIERS[3],
            AcquisitionTime=f"10{frame * 6 // 60:02}{frame * 6 % 60:02}",
            Modality="MR",
            ImageType=["ORIGINAL", "PRIMARY", "M"],
            ImagingFrequency=FREQUENCY_MHZ,
        )
        dataset.update(item(**values))
        dataset.set_pixel_data(np.ascontiguousarray(pixels, "u2"), "MONOCHROME2", 16)
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        return dataset

    def _save(self, dataset):
        path = self.folder / f"{IDENTIFIERS[0]}.{next(self.names)}"
        dataset.save_as(path, enforce_file_format=True)
        return path

    def _geometry(self, index):
        return {
            "ImagePositionPatient": _decimals((self.affine @ [*index, 1])[:3]),
            "ImageOrientationPatient": _decimals(self.cosines[:2]),
            "PixelSpacing": _decimals(self.sizes[1::-1]),
            "SliceThickness": f"{0.8 * self.sizes[2]:.5f}",
            "SpacingBetweenSlices": f"{self.sizes[2]:.5f}",
        }

    def _scaled(self, z, frame):
        """Every plane has a scale of its own."""
        plane = self.images[:, :, z, frame].T.astype(float)
        slope, intercept = float(f"{(plane.max() + 2) / 65000:.7f}"), -1.0
        scale = {"RescaleSlope": slope, "RescaleIntercept": intercept}
        return np.round((plane - intercept) / slope), scale

    def classic(self, edit=lambda dataset, z, frame: None):
        """Write a file for each plane, after `edit`, and return the paths by (z, frame)."""
        paths, n_slices = {}, self.images.shape[2]
        for z, frame in np.ndindex(self.images.shape[2:]):
            pixels, scale = self._scaled(z, frame)
            numbers = {"AcquisitionNumber": frame + 1, "InstanceNumber": frame * n_slices + z + 1}
            dataset = self._dataset(
                _MR, pixels, frame, **numbers, **scale, **self._geometry((0, 0, z))
            )
            edit(dataset, z, frame)
            paths[z, frame] = self._save(dataset)
        return paths

    def mosaic(self):
        """Write a Siemens mosaic of all slices for each frame."""
        nx, ny, nz, n_frames = self.images.shape
        side, slope = int(np.ceil(np.sqrt(nz))), float(f"{self.images.max() / 65000:.7f}")
        tags = {"NumberOfImagesInMosaic": [nz], "SliceNormalVector": self.cosines[2]}
        for frame in range(n_frames):
            pixels = np.zeros((side * ny, side * nx))
            for z in range(nz):
                top, left = z // side * ny, z % side * nx
                pixels[top : top + ny, left : left + nx] = self.images[:, :, z, frame].T / slope
            corner = (-(side - 1) * nx / 2, -(side - 1) * ny / 2, 0)
            dataset = self._dataset(
                _MR,
                pixels.round(),
                frame,
                Manufacturer="SIEMENS",
                ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
                AcquisitionNumber=frame + 1,
                InstanceNumber=frame + 1,
                RescaleSlope=slope,
                RescaleIntercept=0,
                **self._geometry(corner),
            )
            dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(
                0x10, "OB", _csa(tags)
            )
            self._save(dataset)

    def enhanced(self, one_file=True):
        """Write enhanced MR: one file in no order, as Philips may, or one a frame, as Siemens."""
        planes = list(np.ndindex(self.images.shape[2:]))
        planes = [planes[i] for i in np.random.default_rng(0).permutation(len(planes))]
        files = [[p for p in planes if p[1] == frame] for frame in range(self.images.shape[3])]
        for chosen in [planes] if one_file else files:
            groups, pixels = [], []
            for z, frame in chosen:
                geometry, (plane, scale) = self._geometry((0, 0, z)), self._scaled(z, frame)
                pixels.append(plane)
                content = item(TemporalPositionIndex=frame + 1, InStackPositionNumber=z + 1)
                position = item(ImagePositionPatient=geometry.pop("ImagePositionPatient"))
                groups.append(
                    item(
                        FrameContentSequence=[content],
                        PlanePositionSequence=[position],
                        PixelValueTransformationSequence=[item(**scale)],
                    )
                )
            orientation = item(ImageOrientationPatient=geometry.pop("ImageOrientationPatient"))
            shared = item(
                PlaneOrientationSequence=[orientation], PixelMeasuresSequence=[item(**geometry)]
            )
            dataset = self._dataset(
                _ENHANCED,
                np.array(pixels),
                0,
                SharedFunctionalGroupsSequence=[shared],
                PerFrameFunctionalGroupsSequence=groups,
            )
            self._save(dataset)


def _csa(tags):
    """Siemens' private header, in its second layout."""
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(tags), 77)
    for name, values in tags.items():
        kind = b"US" if isinstance(values[0], int) else b"FD"
        data += struct.pack("<64si4s3i", name.encode(), len(values), kind, 3, len(values), 77)
        for value in values:
            text = f"{value}\0".encode()
            data += struct.pack("<4i", len(text), len(text), 77, len(text))
            data += text + b"\0" * (-len(text) % 4)
    return data


def _jcamp(path, values):
    lines = [
        "##TITLE=Parameter List, ParaVision 6.0.1",
        "##JCAMPDX=4.24",
        "##DATATYPE=Parameter Values",
    ]
    for key, value in values.items():
        if isinstance(value, list | np.ndarray):
            rows = "\n".join(map(str, np.ravel(value)))
            value = f"( {', '.join(map(str, np.shape(value)))} )\n" + rows.replace("\n", " \n")
        lines.append(f"##${key}={value}")
    path.write_text("\n".join([*lines, "##END=", ""]))


def write_bruker(folder, images, method, affine=OBLIQUE, **visu):
    """Write a multi-slice ParaVision scan, with the parameters `method` and any of `visu`."""
    reconstruction = Path(folder, "pdata/1")
    reconstruction.mkdir(parents=True)
    nx, ny, nz, n_frames = images.shape
    affine = np.diag([-1, -1, 1, 1]) @ affine
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    slopes = images.max(axis=(0, 1)).astype(float) / 2e9
    np.round(images / slopes).astype("<i4").ravel("F").tofile(reconstruction / "2dseq")
    groups = f"({nz}, <FG_SLICE>, <>, 0, 2) ({n_frames}, <FG_CYCLE>, <>, 2, 0)"
    parameters = {
        "VisuVersion": 3,
        "VisuCreatorVersion": "( 65 )\n<6.0.1>",
        "VisuCoreFrameCount": nz * n_frames,
        "VisuCoreDim": 2,
        "VisuCoreSize": [nx, ny],
        "VisuCoreDimDesc": ["spatial", "spatial"],
        "VisuCoreExtent": sizes[:2] * [nx, ny],
        "VisuCoreFrameThickness": sizes[2:],
        "VisuCoreOrientation": np.tile((affine[:3, :3] / sizes).T.ravel(), (nz, 1)),
        "VisuCorePosition": affine[:3, 3] + np.arange(nz)[:, None] * affine[:3, 2],
        "VisuCoreDataOffs": np.zeros(nz * n_frames),
        "VisuCoreDataSlope": slopes.ravel("F"),
        "VisuCoreWordType": "_32BIT_SGN_INT",
        "VisuCoreByteOrder": "littleEndian",
        "VisuFGOrderDescDim": 2,
        "VisuFGOrderDesc": f"( 2 )\n{groups}",
        "VisuGroupDepVals": "( 2 )\n(<VisuCoreOrientation>, 0) (<VisuCorePosition>, 0)",
        "VisuSubjectName": f"( 65 )\n<{IDENTIFIERS[0]}>",
        "VisuSubjectId": f"( 65 )\n<{IDENTIFIERS[1]}>",
        "VisuSubjectBirthDate": f"( 9 )\n<{IDENTIFIERS[2]}>",
    }
    _jcamp(reconstruction / "visu_pars", parameters | visu)
    _jcamp(Path(folder, "method"), {"PVM_FrqWork": [FREQUENCY_MHZ, 0]} | method)
    return str(folder)
