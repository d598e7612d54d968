"""Join sentences into a paragraph with numbered references.

A sentence cites a paper by its key in `REFERENCES`, as in "[@wassr]".
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from cestlearn import __version__
from cestlearn.report.page import Section

# Each entry holds only what was checked against the paper or against a reference list.
REFERENCES = {
    "arex": "Zaiss M, et al. Inverse Z-spectrum analysis for spillover-, MT-, and T1-corrected "
    "steady-state pulsed CEST-MRI—application to pH-weighted MRI of acute stroke. NMR Biomed "
    "2014;27(3). doi:10.1002/nbm.3054",
    "deepcest": "Glang F, Deshmane A, Prokudin S, et al. DeepCEST 3T: Robust MRI parameter "
    "determination and uncertainty quantification with neural networks—application to CEST "
    "imaging of the human brain at 3T. Magn Reson Med 2020;84:450-466. doi:10.1002/mrm.28117",
    "difference": "Jones CK, Polders D, Hua J, et al. In vivo three-dimensional whole-brain "
    "pulsed steady-state chemical exchange saturation transfer at 7 T. Magn Reson Med "
    "2012;67:1579-1589.",
    "ideal": "Zhou IY, Wang E, Cheung JS, Zhang X, Fulci G, Sun PZ. Quantitative chemical "
    "exchange saturation transfer (CEST) MRI of glioma using Image Downsampling Expedited "
    "Adaptive Least-squares (IDEAL) fitting. Sci Rep 2017;7:84.",
    "kale": "Chen Y, Sun Y, Bie C, Wang X, He X, Song X. Hierarchical K-means clustering method "
    "for accelerated Lorentzian estimation (KALE) in chemical exchange saturation "
    "transfer-magnetic resonance imaging quantification. Quant Imaging Med Surg. "
    "doi:10.21037/qims-22-1379",
    "linear": "Glang F, Fabian MS, German A, et al. Linear projection-based chemical exchange "
    "saturation transfer parameter estimation. Code and authors: github.com/fglang/linearCEST",
    "lorentzian": "Zaiss M, Schmitt B, Bachert P. Quantitative separation of CEST effect from "
    "magnetization transfer and spillover effects by Lorentzian-line-fit analysis of z-spectra. "
    "J Magn Reson 2011;211:149-155.",
    "mcconnell": "McConnell HM. Reaction rates by nuclear magnetic resonance. J Chem Phys "
    "1958;28:430-431. doi:10.1063/1.1744152",
    "pca": "Breitling J, Deshmane A, Goerke S, et al. Adaptive denoising for chemical exchange "
    "saturation transfer MR imaging. NMR Biomed 2019;32:e4133. doi:10.1002/nbm.4133",
    "plof": "Chen L, Barker PB, Weiss RG, van Zijl PCM, Xu J. Creatine and phosphocreatine "
    "mapping of mouse skeletal muscle by a polynomial and Lorentzian line-shape fitting CEST "
    "method. Magn Reson Med 2019;81:69-78.",
    "wasabi": "Schuenke P, Windschuh J, Roeloffs V, Ladd ME, Bachert P, Zaiss M. Simultaneous "
    "mapping of water shift and B1 (WASABI)—application to field-inhomogeneity correction of "
    "CEST MRI data. Magn Reson Med 2017;77:571-580. doi:10.1002/mrm.26133",
    "wassr": "Kim M, Gillen J, Landman BA, Zhou J, van Zijl PC. Water saturation shift "
    "referencing (WASSR) for chemical exchange saturation transfer (CEST) experiments. Magn "
    "Reson Med 2009;61:1441-1450.",
    "z_b1": "Windschuh J, Zaiss M, Meissner JE, et al. Correction of B1-inhomogeneities for "
    "relaxation-compensated CEST imaging at 7T. NMR Biomed 2015;28:529-537. doi:10.1002/nbm.3283",
}
_CITATION = re.compile(rf"\[@({'|'.join(REFERENCES)})\]")
_ADVICE = (
    "This paragraph was made from the settings that ran. Add the scanner, the sequence and the "
    "subjects, and read it through before you paste it into a paper. config.yaml has every setting."
)


def methods_section(sentences: Iterable[str], note: str = "") -> Section:
    """Return the last section of a report, with the references in the order of their citation."""
    text = " ".join([f"The data were evaluated with cestlearn {__version__}.", *sentences])
    keys = list(dict.fromkeys(_CITATION.findall(text)))
    text = _CITATION.sub(lambda found: f"[{keys.index(found[1]) + 1}]", text)
    references = [REFERENCES[key] for key in keys]
    return Section("Methods", f"{_ADVICE} {note}".strip(), quotation=text, references=references)


def merged(scans: Sequence[Sequence[str]]) -> list[str]:
    """Join the sentences of several scans. One that does not hold for all says for how many."""
    order: list[str] = []
    for sentences in scans:
        place = 0
        for sentence in sentences:
            if sentence not in order:
                order.insert(place, sentence)
            place = order.index(sentence) + 1
    counts, total = Counter(one for sentences in scans for one in set(sentences)), len(scans)
    return [
        one if counts[one] == total else f"{one[:-1]} (in {counts[one]} of {total} scans)."
        for one in order
    ]


def number(value: float, digits: int = 3) -> str:
    """Write a number for print, with a true minus sign."""
    return f"{float(f'{value:.{digits}g}') + 0.0:g}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    """Write "1 frame" or "3 frames"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"
