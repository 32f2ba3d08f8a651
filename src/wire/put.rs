//! Appends messages to a buffer.

use bytes::BufMut;

use super::{Column, Formats, Oid};
use crate::error::SqlError;

pub fn message(out: &mut Vec<u8>, kind: u8, body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + 1;
    out.extend_from_slice(&[kind, 0, 0, 0, 0]);
    body(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

pub fn empty(out: &mut Vec<u8>, kind: u8) {
    out.put_slice(&[kind, 0, 0, 0, 4]);
}

pub fn raw(out: &mut Vec<u8>, kind: u8, body: &[u8]) {
    message(out, kind, |out| out.put_slice(body));
}

pub fn strings(out: &mut Vec<u8>, kind: u8, texts: &[&str]) {
    message(out, kind, |out| texts.iter().for_each(|text| string(out, text)));
}

pub fn string(out: &mut Vec<u8>, text: &str) {
    out.put_slice(text.as_bytes());
    out.put_u8(0);
}

pub fn value(out: &mut Vec<u8>, value: Option<&[u8]>) {
    out.put_i32(value.map_or(-1, |bytes| bytes.len() as i32));
    out.put_slice(value.unwrap_or_default());
}

/// The header of a one-dimensional array in binary format.
pub fn array_header(out: &mut Vec<u8>, element: Oid, length: usize) {
    [1, 1, element, length as u32, 1].into_iter().for_each(|word| out.put_u32(word));
}

pub fn oids(out: &mut Vec<u8>, oids: impl ExactSizeIterator<Item = Oid>) {
    out.put_u16(oids.len() as u16);
    oids.for_each(|oid| out.put_u32(oid));
}

pub fn formats(out: &mut Vec<u8>, formats: &Formats) {
    match formats {
        Formats::Text => out.put_u16(0),
        Formats::Binary => out.put_slice(&[0, 1, 0, 1]),
        Formats::Each(each) => {
            out.put_u16(each.len() as u16);
            each.iter().for_each(|&binary| out.put_u16(binary.into()));
        }
    }
}

/// Describe (`D`) or Close (`C`), of a statement (`S`) or a portal (`P`).
pub fn about(out: &mut Vec<u8>, kind: u8, subject: u8, name: &str) {
    message(out, kind, |out| {
        out.put_u8(subject);
        string(out, name);
    });
}

/// An error (`E`) or a notice (`N`).
pub fn report(out: &mut Vec<u8>, kind: u8, report: &SqlError) {
    message(out, kind, |out| {
        for (code, text) in report.fields() {
            out.put_u8(*code);
            string(out, &text.replace('\0', ""));
        }
        out.put_u8(0);
    });
}

pub fn row_description(out: &mut Vec<u8>, columns: &[Column], formats: &Formats) {
    message(out, b'T', |out| {
        out.put_u16(columns.len() as u16);
        for (index, column) in columns.iter().enumerate() {
            string(out, &column.name);
            out.put_u32(column.table);
            out.put_u16(column.number);
            out.put_u32(column.type_oid);
            out.put_u16(column.size);
            out.put_i32(column.typmod);
            out.put_u16(formats.is_binary(index).into());
        }
    });
}

pub fn row<'a>(out: &mut Vec<u8>, values: impl ExactSizeIterator<Item = Option<&'a [u8]>>) {
    message(out, b'D', |out| {
        out.put_u16(values.len() as u16);
        values.for_each(|each| value(out, each));
    });
}

/// CopyInResponse (`G`) or CopyOutResponse (`H`).
pub fn copy_response(out: &mut Vec<u8>, kind: u8, binary: bool, columns: usize) {
    message(out, kind, |out| {
        out.put_u8(binary.into());
        out.put_u16(columns as u16);
        (0..columns).for_each(|_| out.put_u16(binary.into()));
    });
}
