//! Branches, loops and checks. The status goes in and out of each region that could change it.

use wengert_ir::{Combine, DType, Function, Reduction, Result, Scalar, Scan, While};

use crate::writer::{Ty, Value, Writer};

type Step<'a> = &'a mut dyn FnMut(&mut Writer, &[Value]) -> Result<Vec<Value>>;

impl Writer {
    pub fn check(&mut self, ok: &Value, message: &str) {
        let Some(status) = self.status.clone() else { return };
        self.checks.push(message.to_owned());
        let holds = self.reduce(Reduction::All, ok, &(0..ok.ty.shape.len()).collect::<Vec<_>>());
        let has_failed = self.compare_with("NE", &status, 0.0);
        let (stays, number) =
            (self.like("or", &[&holds, &has_failed]), self.scalar(Scalar::I32(self.checks.len() as i32)));
        self.status = Some(self.select(&stays, &status, &number));
    }

    pub fn switch(&mut self, branches: &[Function], x: &[Value], types: &[Ty]) -> Result<Vec<Value>> {
        let (index, outer) = (self.convert(&x[0], DType::I64), self.status.clone());
        let index = self.with("maximum", &index, 0.0);
        let index = self.with("minimum", &index, (branches.len() - 1) as f64);
        let index = self.convert(&index, DType::I32);
        let mut regions = Vec::new();
        for branch in branches {
            self.status = outer.clone();
            regions.push(self.region(&[], |w, _| w.inline(branch, &x[1..]).map(|y| w.and_status(y)))?);
        }
        let types: Vec<Ty> = types.iter().cloned().chain(outer.map(|status| status.ty)).collect();
        let results = self.general("case", &[index], &regions, "", &types);
        Ok(self.without_status(&results))
    }

    fn and_status(&self, mut values: Vec<Value>) -> Vec<Value> {
        values.extend(self.status.clone());
        values
    }

    /// Makes the last of `values` the status, if there is one, and gives the others.
    fn without_status(&mut self, values: &[Value]) -> Vec<Value> {
        let mut values = values.to_vec();
        self.status = self.status.take().and_then(|_| values.pop());
        values
    }

    /// A loop that goes on while `test` holds of the first carry, and no check has failed.
    fn looping(
        &mut self,
        first: Vec<Value>,
        test: &dyn Fn(&mut Self, &Value) -> Value,
        body: Step<'_>,
    ) -> Result<Vec<Value>> {
        let first = self.and_status(first);
        let types: Vec<Ty> = first.iter().map(|x| x.ty.clone()).collect();
        let test = self.region(&types, |w, carries| {
            let mut goes_on = test(w, &carries[0]);
            if w.status.is_some() {
                let is_sound = w.compare_with("EQ", &carries[carries.len() - 1], 0.0);
                goes_on = w.like("and", &[&goes_on, &is_sound]);
            }
            Result::<_>::Ok(vec![goes_on])
        })?;
        let body = self.region(&types, |w, carries| {
            let carries = w.without_status(carries);
            body(w, &carries).map(|next| w.and_status(next))
        })?;
        let results = self.general("while", &first, &[test, body], "", &types);
        Ok(self.without_status(&results))
    }

    /// The test runs before the loop and after each step, because the loop's own could not report a check.
    pub fn repeat(&mut self, repeat: &While, x: &[Value]) -> Result<Vec<Value>> {
        let (carries, captures) = x.split_at(repeat.body.results().len());
        let tested = |w: &mut Self, carries: Vec<Value>| -> Result<_> {
            Ok([w.inline(&repeat.test, &[&carries, captures].concat())?, carries].concat())
        };
        let first = tested(self, carries.to_vec())?;
        let mut step = |w: &mut Self, state: &[Value]| {
            let next = w.inline(&repeat.body, &[&state[1..], captures].concat())?;
            tested(w, next)
        };
        Ok(self.looping(first, &|_, goes_on| goes_on.clone(), &mut step)?.split_off(1))
    }

    pub fn scan(&mut self, scan: &Scan, x: &[Value], types: &[Ty]) -> Result<Vec<Value>> {
        let (len, (carries, rest)) = (scan.len.get()?, x.split_at(scan.carries));
        let (xs, captures) = rest.split_at(scan.xs);
        let mut first = [&[self.integer(0, &[])], carries].concat();
        first.extend(types[scan.carries..].iter().map(|ty| self.filled(ty, 0.0)));
        if len == 0 {
            return Ok(first.split_off(1));
        }
        let mut step = |w: &mut Self, state: &[Value]| {
            let (done, (carries, ys)) = (&state[0], state[1..].split_at(scan.carries));
            let last = w.integer(len - 1, &[]);
            let position = if scan.reverse { w.like("subtract", &[&last, done]) } else { done.clone() };
            let row = |x: &Value| {
                let row = w.dynamic_slice(x, &position, 0, &x.ty.with_len(0, 1));
                w.reshape(&row, &x.ty.shape[1..])
            };
            let arguments = [carries, &xs.iter().map(row).collect::<Vec<_>>(), captures].concat();
            let mut next = w.inline(&scan.body, &arguments)?;
            for (row, y) in next[scan.carries..].iter_mut().zip(ys) {
                let update = w.reshape(row, &y.ty.with_len(0, 1).shape);
                *row = w.dynamic_update(y, &position, &update, 0, Combine::Replace);
            }
            Ok([vec![w.with("add", done, 1.0)], next].concat())
        };
        let test = |w: &mut Self, done: &Value| {
            let len = w.integer(len, &[]);
            w.compare("LT", done, &len)
        };
        Ok(self.looping(first, &test, &mut step)?.split_off(1))
    }
}
