//! Finds the columns that the flags name.

/// The values of `--column`, `--context-column`, and `--group-by` or `--accuracy-by`.
#[derive(Clone, Default)]
pub struct WantedColumns {
    pub texts: Vec<String>,
    pub context: Option<String>,
    pub group_by: Vec<String>,
    pub accuracy_by: Option<String>,
}

/// Those columns' indices in a record.
#[derive(Default)]
pub struct Places {
    /// It is never empty.
    pub texts: Vec<usize>,
    pub context: Option<usize>,
    pub keys: Vec<usize>,
}

impl Places {
    /// The columns that the model reads.
    pub fn read(&self) -> impl Iterator<Item = usize> {
        self.context.into_iter().chain(self.texts.iter().copied())
    }
}

impl WantedColumns {
    /// The names that the first text's column may have, in order of preference.
    fn text_names(&self) -> Vec<&str> {
        self.texts.first().map_or(vec!["text", "sentence"], |name| vec![name])
    }

    /// The columns that put a record in a group or a category, each with the flag that named it.
    fn keys(&self) -> impl Iterator<Item = (&String, &str)> {
        let groups = self.group_by.iter().map(|name| (name, "--group-by"));
        groups.chain(self.accuracy_by.iter().map(|name| (name, "--accuracy-by")))
    }

    pub fn names_any(&self) -> bool {
        !self.texts.is_empty() || self.context.is_some() || self.keys().next().is_some()
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        self.text_names().iter().any(|wanted| names.iter().any(|name| alike(name, wanted)))
    }

    pub fn find(&self, names: &[String]) -> Result<Places, String> {
        let mut texts = vec![find(names, &self.text_names(), "--column")?];
        for name in self.texts.iter().skip(1) {
            match find(names, &[name], "--column")? {
                column if texts.contains(&column) => return Err(format!("--column names `{name}` twice")),
                column => texts.push(column),
            }
        }
        let other = |name: &String, flag: &str| match find(names, &[name], flag)? {
            column if texts.contains(&column) => Err(format!("{flag} names the text's own column")),
            column => Ok(column),
        };
        let context = self.context.as_ref().map(|name| other(name, "--context-column")).transpose()?;
        let keys = self.keys().map(|(name, flag)| other(name, flag)).collect::<Result<_, _>>()?;
        Ok(Places { texts, context, keys })
    }
}

fn alike(name: &str, wanted: &str) -> bool {
    name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

fn find(names: &[String], choices: &[&str], flag: &str) -> Result<usize, String> {
    for wanted in choices {
        for same in [|name: &str, wanted: &str| name == wanted, alike] {
            match (0..names.len()).filter(|&index| same(&names[index], wanted)).collect::<Vec<_>>()[..] {
                [] => {}
                [index] => return Ok(index),
                _ => return Err(format!("more than one column is named `{wanted}`; rename one")),
            }
        }
    }
    let shown: Vec<String> =
        names.iter().take(12).map(|name| format!("`{:.40}`", name.escape_debug().to_string())).collect();
    Err(format!("no column is named `{}`; name one with {flag} (found {})", choices.join("` or `"), shown.join(", ")))
}
