//! The elementwise primitives, with their names and the dtypes they take.

use crate::DType;

macro_rules! primitives {
    ($(#[$about:meta])* $family:ident { $($(#[$doc:meta])* $variant:ident $name:literal $takes:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $family {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl $family {
            /// Every member.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in the text form.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Whether it takes operands of `dtype`.
            #[inline]
            pub fn takes(self, dtype: DType) -> bool {
                match self { $(Self::$variant => $takes(dtype),)* }
            }
        }
    };
}

fn floats(dtype: DType) -> bool {
    dtype.is_float()
}

fn integers(dtype: DType) -> bool {
    dtype.is_integer()
}

fn numbers(dtype: DType) -> bool {
    dtype.is_number()
}

fn bits(dtype: DType) -> bool {
    dtype.is_discrete()
}

fn words(dtype: DType) -> bool {
    dtype == DType::I64
}

fn anything(_: DType) -> bool {
    true
}

primitives! {
    /// A function of one element. Integers wrap, and floats have C's special values.
    Unary {
        Neg "neg" numbers,
        Abs "abs" numbers,
        /// −1, 0 or 1, and NaN for NaN.
        Sign "sign" numbers,
        Square "square" numbers,
        Not "not" bits,
        Floor "floor" floats,
        Ceil "ceil" floats,
        /// Halves go to even.
        Round "round" floats,
        Sqrt "sqrt" floats,
        Rsqrt "rsqrt" floats,
        Exp "exp" floats,
        ExpM1 "exp_m1" floats,
        Ln "ln" floats,
        Ln1p "ln_1p" floats,
        Sin "sin" floats,
        Cos "cos" floats,
        Tan "tan" floats,
        Asin "asin" floats,
        Acos "acos" floats,
        Atan "atan" floats,
        Sinh "sinh" floats,
        Cosh "cosh" floats,
        Tanh "tanh" floats,
        Erf "erf" floats,
        Erfc "erfc" floats,
        Sigmoid "sigmoid" floats,
        Softplus "softplus" floats,
        /// ln |Γ(x)|.
        LnGamma "ln_gamma" floats,
        /// +0 for −0, and otherwise x. It takes a value into or out of a [marked](crate::Marks) tensor.
        UnsignZero "unsign_zero" floats,
        /// −0 for −0, and otherwise 1.
        Presence "presence" floats,
        /// 1 / cosh²(x), the slope of `tanh`.
        Sech2 "sech2" floats,
        /// √x of a sum of squares. At 0 its slope is 0, and its higher derivatives are NaN.
        NormRoot "norm_root" floats,
        /// ⌊log₂ |x|⌋, and 0 for 0, an infinity or NaN.
        Exponent "exponent" floats,
    }
}

primitives! {
    /// A function of two elements of one dtype.
    Binary {
        Add "add" numbers,
        Sub "sub" numbers,
        Mul "mul" numbers,
        /// 0 where the first operand is 0, even if the second is not finite; otherwise their product.
        MulMasked "mul_masked" floats,
        Div "div" floats,
        /// Rounds down. An integer divided by 0 gives 0.
        FloorDiv "floor_div" numbers,
        /// Exact, with the divisor's sign. An integer divided by 0 leaves 0.
        Rem "rem" numbers,
        Pow "pow" floats,
        Atan2 "atan2" floats,
        Hypot "hypot" floats,
        /// x 2ⁿ of (x, n), for a whole n of any size. It is flat in n.
        Ldexp "ldexp" floats,
        /// ψ⁽ⁿ⁾(x) of (n, x), for a whole n ≥ 0.
        Polygamma "polygamma" floats,
        /// NaN on either side wins.
        Max "max" numbers,
        /// NaN on either side wins.
        Min "min" numbers,
        And "and" bits,
        Or "or" bits,
        Xor "xor" bits,
        /// The count is taken modulo the width.
        Shl "shl" integers,
        /// Shifts in zeros. The count is taken modulo the width.
        Shr "shr" integers,
        /// Threefry-2x32 with 20 rounds, of (key, counter). Word 0 of each is its low half.
        Threefry "threefry" words,
        Eq "eq" anything,
        Ne "ne" anything,
        Lt "lt" numbers,
        Le "le" numbers,
        Gt "gt" numbers,
        Ge "ge" numbers,
        /// −0 where the [marked](crate::Marks) first operand is −0; otherwise their product, with +0 for a zero.
        MulPresent "mul_present" floats,
        /// Likewise their quotient.
        DivPresent "div_present" floats,
    }
}

impl Binary {
    /// Whether the result is `bool` whatever the operands are.
    #[inline]
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge)
    }
}
