//! `.xlsx` and `.ods`. The files come from `tests/fixtures/make_workbooks.py`.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use crate::harness::*;

fn score(bytes: impl AsRef<[u8]>, flags: &[&str]) -> Ended {
    piped(local("score", "plain", &["-", "--by=totals"]).args(flags), bytes)
}

fn workbook(name: &str) -> Vec<u8> {
    std::fs::read(fixture("workbooks").join(name)).unwrap()
}

fn zipped(name: &str, content: &str) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(name, SimpleFileOptions::default()).unwrap();
    archive.write_all(content.as_bytes()).unwrap();
    archive.finish().unwrap().into_inner()
}

/// An `.ods` file with a sheet for each list of rows.
fn ods(sheets: &[&str]) -> Vec<u8> {
    let cells =
        |rows: &str| rows.replace('[', "<table:table-cell><text:p>").replace(']', "</text:p></table:table-cell>");
    let rows = |rows: &str| cells(rows).replace('{', "<table:table-row>").replace('}', "</table:table-row>");
    let sheet = |(own, name): (&&str, char)| format!("<table:table table:name='{name}'>{}</table:table>", rows(own));
    zipped("content.xml", &format!("<all>{}</all>", String::from_iter(sheets.iter().zip('A'..).map(sheet))))
}

#[test]
fn a_workbook_gives_the_result_of_its_cells_as_libreoffice_shows_them() {
    let shown = score(workbook("cells.csv"), &["--format=csv"]);
    assert_eq!(column(shown.with(0), "value")[..3], ["12.5%", "007", "1,234.50"]);
    for name in ["cells.xlsx", "cells-resaved.xlsx", "cells.ods"] {
        assert_eq!(score(workbook(name), &[]).with(0), shown.out, "{name}");
        for (flags, wanted) in [(&["--column=stimulus"][..], "It rained."), (&["--sheet=draft"], "It fell.")] {
            assert!(score(workbook(name), flags).with(0).contains(wanted), "{name}");
        }
        assert!(score(workbook(name), &["--sheet=2", "--no-header"]).with(0).contains("1,Collected in June,"));
        score(workbook(name), &["--sheet=Main"]).refused(1, "(found \"Sheet\", \"Notes\", \"Pilot\", \"Draft\")");
        score(workbook(name), &["--order-by=value"]).refused(1, "line 4: a place must be");
    }
}

#[test]
fn a_workbook_that_is_unclear_damaged_or_too_large_is_refused() {
    let repeated = |rows: u32, columns: u32| {
        let cell = format!("<table:table-cell table:number-columns-repeated='{columns}' office:value='1234567'/>");
        ods(&[&format!("<table:table-row table:number-rows-repeated='{rows}'>{cell}}}")])
    };
    // The sizes that an archive's directory declares.
    let declaring = |bytes: u32| {
        let mut archive = ods(&["{[text]}{[It rained.]}"]);
        let entry = archive.windows(4).position(|magic| magic == b"PK\x01\x02").unwrap();
        archive[entry + 24..][..4].copy_from_slice(&bytes.to_le_bytes());
        archive
    };
    let whole = workbook("cells.xlsx");
    for (bytes, reason) in [
        (ods(&["{[text]}{[A b.]}", "{[sentence]}{[C d.]}"]), "choose one of the sheets \"A\", \"B\" with --sheet"),
        (ods(&["{[a][b]}{[1][2]}"]), "no column is named"),
        (ods(&[""]), "no cells"),
        (ods(&["{[text]}{<table:table-cell table:formula='of:=A1'/>}"]), "row 2 of the sheet \"A\" has a formula"),
        (workbook("formula.xlsx"), "row 2 of the sheet \"Sheet\" has a formula"),
        (ods(&["{[<text:s text:c='4000000000'/>]}"]), "longer than"),
        (repeated(1 << 20, 4000), "more than the 512 MiB allowed"),
        (repeated(1, 5000), "4096 columns"),
        (declaring(1 << 30), "more than the 512 MiB allowed"),
        (declaring(10), "standard input: "),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (zipped("a.txt", "A b."), "unpack it"),
        (b"\xd0\xcf\x11\xe0".to_vec(), "old .xls"),
    ] {
        score(bytes, &[]).refused(1, reason);
    }
    let noted =
        "{[text]}{<table:table-cell><office:annotation><text:p>No</text:p></office:annotation><text:p>A b.][beside]}";
    assert!(
        score(ods(&[noted]), &[]).with(0).contains("row,text,column_2,")
            && score(ods(&[noted]), &[]).out.contains("1,A b.,beside,")
    );
    let zero = "{[text][n]}{[A b.]<table:table-cell office:value='0'><text:p>]}";
    assert_eq!(column(score(ods(&[zero]), &[]).with(0), "n"), ["0"]);
    score("A b.", &["--sheet=1"]).refused(1, "--sheet is for");
}
