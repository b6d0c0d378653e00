//! Reads plain JSON several times faster than the YAML reader does, with the same result.

use std::fmt;

use lbctl_api::rpc::MAX_VALUES;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// None for all that the YAML reader must explain or spell: a fault, a fraction, a passed limit.
pub fn read(text: &str, deepest: usize) -> Option<Value> {
    // Only the YAML reader knows lines, so a file that it refuses must not get past here.
    if text.contains(|c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}')) {
        return None;
    }
    let (mut from, mut values_left) = (serde_json::Deserializer::from_str(text), MAX_VALUES);
    let value = Reader { levels_left: deepest, values_left: &mut values_left }
        .deserialize(&mut from)
        .ok()?;
    from.end().ok().and(Some(value)).filter(Value::is_object)
}

struct Reader<'a> {
    levels_left: usize,
    values_left: &'a mut usize,
}

impl Reader<'_> {
    fn inner(&mut self) -> Reader<'_> {
        Reader { levels_left: self.levels_left - 1, values_left: self.values_left }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        if self.levels_left == 0 || *self.values_left == 0 {
            return Err(Error::custom("past a limit"));
        }
        *self.values_left -= 1;
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("anything but a fraction or a negative number")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    /// JSON has one way to write such a number, so this is the text that was typed.
    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.to_string().into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.inner()).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key()? {
            if map.insert(key, entries.next_value_seed(self.inner())?).is_some() {
                return Err(Error::custom("a key is given twice"));
            }
        }
        Ok(map.into())
    }
}
