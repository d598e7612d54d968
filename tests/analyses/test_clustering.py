from pathlib import Path

from cestlearn.io.dataframes import read_table
from tests.helpers import figures


def test_finer_clusters_follow_the_data_more_closely(run):
    rat = "experiment=kale_methods data.n_stroke=1 analysis=clustering"
    sweep = "analysis.k=[2,9] analysis.r_s=[5,200] analysis.r_n=[4,30]"
    run("train", *rat.split(), *sweep.split(), "out=a")
    table = read_table(Path("a/clustering.csv"))
    assert len(table) == 6
    for rows in (table["r_s"] == 200, table["r_n"] == 30):
        coarse, fine = table.loc[rows, ["n_clusters", "ssim", "psnr"]].to_numpy()
        assert (fine > coarse).all()
    assert {"K", "R_S and R_N"} <= figures("a/report.html").keys()
